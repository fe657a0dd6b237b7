"""The svmserve server, client and command line."""
