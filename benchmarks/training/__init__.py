"""The training suite: svmserve beside scikit-learn and sklearnex."""
