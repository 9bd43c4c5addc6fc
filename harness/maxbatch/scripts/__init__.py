"""The standalone script that reproduces a regression."""
