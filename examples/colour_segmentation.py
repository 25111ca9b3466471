"""Segment a photograph by colour with gmmfast and with scikit-learn, both at their defaults.

python colour_segmentation.py [OUTPUT.png] [STRIDE]
"""

import sys
import time

import matplotlib.pyplot as plt
import sklearn.mixture
from sklearn.datasets import load_sample_image

import gmmfast

COLOURS = 8
output = sys.argv[1] if sys.argv[1:] else "colour_segmentation.png"
stride = int(sys.argv[2]) if sys.argv[2:] else 1
image = load_sample_image("china.jpg")[::stride, ::stride] / 255  # by danielbuechele, CC BY 2.0
pixels = image.reshape(-1, 3)


def timed_fit(library):
    # A real 8-bit colour is anywhere in its step. This variance says so, for both libraries.
    model = library.GaussianMixture(COLOURS, reg_covar=255**-2 / 12, random_state=0)
    start = time.perf_counter()
    return model.fit(pixels), time.perf_counter() - start


print(f"{len(pixels):,} pixels, {COLOURS} components")
first = timed_fit(gmmfast)[1]
fits = {"gmmfast": timed_fit(gmmfast), "scikit-learn": timed_fit(sklearn.mixture)}
print(f"compiling or loading gmmfast's kernels, once: {max(first - fits['gmmfast'][1], 0):.1f} s")

figure, axes = plt.subplots(1, 3, figsize=(15, 3.9), layout="constrained")
axes[0].imshow(image)
axes[0].set_title("photograph")
for ax, (name, (model, seconds)) in zip(axes[1:], fits.items(), strict=True):
    summary = f"{name}: {seconds:.2f} s, log-likelihood per pixel {model.score(pixels):.4f}"
    print(summary)
    ax.imshow(model.means_[model.predict(pixels)].reshape(image.shape).clip(0, 1))
    ax.set_title(summary)
for ax in axes:
    ax.set_axis_off()
figure.savefig(output, dpi=90)
print(f"gmmfast was {fits['scikit-learn'][1] / fits['gmmfast'][1]:.0f} times faster; see {output}")
