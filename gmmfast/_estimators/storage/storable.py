"""Pickles and files of the public classes. Both hold plain values, and the format's version."""

from typing import Any, Self

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from . import file_format, old_pickles
from .file_format import Saved


class Pickled:
    """A class that holds any of the engine's values turns them into plain ones, and back."""

    def _to_plain(self) -> dict[str, Any]:
        return dict(vars(self))

    def _from_plain(self, plain: dict[str, Any]) -> None:
        self.__dict__.update(plain)

    def __getstate__(self) -> dict[str, Any]:
        return self._to_plain() | {"_format_version": file_format.VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        plain = dict(state) if "_format_version" in state else old_pickles.migrated(state)
        file_format.check_version(plain.pop("_format_version", 2), "The pickle")
        self._from_plain(plain)


class Storable(Pickled, BaseEstimator):
    """An estimator that also has a file. `_saved` and `_restore` are each other's inverse."""

    @classmethod
    def _public_class(cls) -> Any:
        """That a subclass is saved as."""
        return next(base for base in cls.__mro__ if base.__module__ == "gmmfast")

    def _saved(self) -> Saved:
        own = self._public_class()
        settings = {name: getattr(self, name) for name in own._get_param_names()}
        fitted = {k: v for k, v in vars(self).items() if k.endswith("_") and k[0] != "_"}
        return Saved(own.__name__, settings, fitted, {})

    def _restore(self, saved: Saved) -> None:
        """Once the settings and the fitted attributes are set. It refuses what is inconsistent."""

    @classmethod
    def _restored(cls, saved: Saved) -> Self:
        model = cls(**saved.settings)
        model._validate_params()
        model.__dict__.update(
            {k: value for k, value in saved.fitted.items() if k[-1] == "_" != k[0]}
        )
        model._restore(saved)
        return model

    def save(self, path: file_format.File) -> None:
        """Write the fitted model as an ``.npz`` file with no pickle in it, for `gmmfast.load`.

        Parameters
        ----------
        path : str, path-like or binary file object
            A path is used as it is, with no suffix added, and is replaced atomically.
        """
        check_is_fitted(self)
        saved = self._saved()
        self._public_class()._restored(saved)  # never replace a good file by one that will not load
        file_format.write(saved, path)
