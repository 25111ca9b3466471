"""Building the package. pip imports `backend` alone, without the rest."""
