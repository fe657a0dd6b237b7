"""The mathematics and the model of svmserve."""
