"""Preparing all rows ahead of training, in pieces that several processes or machines share."""
