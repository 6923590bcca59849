"""Render labelled images, and train the detector on them."""
