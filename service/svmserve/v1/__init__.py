"""Stubs generated from proto/svmserve/v1 by `make proto`."""
