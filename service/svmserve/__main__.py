"""`python -m svmserve` is the `svmserve` command."""

from svmserve.cli.main import main

if __name__ == "__main__":
    main()
