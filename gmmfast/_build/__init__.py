"""Building the package. pip imports `prebuilding` alone, without the rest."""
