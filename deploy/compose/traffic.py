"""Ask the demo model about a few tumours, ten times a second, so that the dashboard has something to show."""

import sys
import time

import numpy as np
from sklearn.datasets import load_breast_cancer

from svmserve.client import Client

rows, rng = load_breast_cancer().data, np.random.default_rng()
with Client(sys.argv[1]) as client:
    while True:
        client.predict("tumours", rng.choice(rows, rng.integers(1, 20)))
        time.sleep(0.1)
