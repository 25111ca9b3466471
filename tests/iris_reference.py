"""Reference fits of the iris data (Anderson, 1935; Fisher, 1936) with three components.

Computed with R's mclust 6.0.0 (Scrucca, Fraley, Murphy and Raftery), without regularisation, except
VVE: mclust's M step for it is not a maximum (it ends at -238.06), so those values come from two
independent NumPy optimisers that agree.
"""

START = [
    int(label)
    for label in "000000000000000000000000000000000000000001000000002121211121111112111112112"
    "222111111112111111111121121211212122121121221212122111222111221122212221221"
]
# Free parameters; log-likelihood after one M step from START; the same at convergence.
MODELS = {
    "EII": (15, -429.998542870, -401.802175789),
    "VII": (17, -408.122514074, -384.314095061),
    "EEI": (18, -403.198566446, -361.425522043),
    "VEI": (20, -382.430349838, -339.468727261),
    "EVI": (24, -369.409537897, -338.788848314),
    "VVI": (26, -330.427193293, -307.177571598),
    "EEE": (24, -291.192220397, -256.354043126),
    "VEE": (26, -275.603235630, -237.560162796),
    "EVE": (30, -260.557810336, -258.105496918),
    "VVE": (32, -242.002027704, -214.053207788),
    "EEV": (36, -244.470762631, -231.175786623),
    "VEV": (38, -214.137452146, -186.073283404),
    "EVV": (42, -241.897575661, -222.783812984),
    "VVV": (44, -213.072803812, -180.185477131),
}
BEST_BIC = ("VEV", 2, 561.7284621)  # over all models and 1 to 9 components


def _labels(digits):
    return [-1 if digit == "n" else int(digit) for digit in digits]


# Log-likelihoods with mclust's default prior, and with equal weights; from START.
PRIOR = {"VII": -384.478676215, "VVI": -312.885638521, "EEE": -257.73937661, "VVV": -192.695283865}
EQUAL_WEIGHTS = {
    "EII": (-404.292606568, 13),
    "EEE": (-256.359456392, 22),
    "VVV": (-180.659325421, 42),
}
NOISE_START = _labels(
    "00000000000000n0000000n0n0000000n00000000n0nn000002121211121111112111112112"
    "2221111111121111111111211n12112n2122121n21nn121212211122n11nn21122212221221"
)
NOISE_DENSITY = 0.0367091028980409
NOISE = {
    "EII": (-333.744125307, 17),
    "VVI": (-284.713195257, 28),
    "EEE": (-242.358000374, 26),
    "VEV": (-195.566843813, 40),
    "VVV": (-192.123319669, 46),
}
KNOWN = _labels(
    "nnnn0nnnn0nnnn0nnnn0nnnn0nnnn0nnnn0nnnn0nnnn0nnnn0nnnn1nnnn1nnnn1nnnn1nnnn1"
    "nnnn1nnnn1nnnn1nnnn1nnnn1nnnn2nnnn2nnnn2nnnn2nnnn2nnnn2nnnn2nnnn2nnnn2nnnn2"
)
PARTLY_LABELLED = {
    "VVI": -310.122329256,
    "EEE": -256.876778005,
    "VVV": -192.486881413,
}  # from mclust's own start, so a floor

# Standard errors of the VVV fit from 1,999 resamples, in the order of the mean sepal length.
WEIGHT_ERRORS = [0.0380, 0.0462, 0.0472]
MEAN_ERRORS = [
    [0.0516, 0.0545, 0.0242, 0.015],
    [0.0879, 0.0545, 0.0807, 0.0329],
    [0.0951, 0.0511, 0.1075, 0.0592],
]
RATIOS = {1: 166.934, 2: 80.186}  # of EEE with K components against K + 1
# A model of six spheres (weights, means and their one variance), and its merges by entropy.
SIX = (
    [0.157772, 0.175561, 0.167943, 0.071118, 0.264506, 0.1631],
    [
        [5.2696, 3.6999, 1.502, 0.2775],
        [4.7691, 3.1837, 1.426, 0.2177],
        [5.5145, 2.6015, 3.9142, 1.2063],
        [7.5153, 3.137, 6.3532, 2.0698],
        [6.2028, 2.8549, 4.7558, 1.5835],
        [6.5813, 3.0627, 5.5399, 2.138],
    ],
    0.068015,
)
MERGES = {
    5: [0, 0, 1, 2, 3, 4],
    4: [0, 0, 1, 2, 3, 3],
    3: [0, 0, 1, 2, 1, 1],
    2: [0, 0, 1, 1, 1, 1],
}
CLASSIFIER_ERRORS = 2  # of MclustDA on the odd rows, after training on the even ones
