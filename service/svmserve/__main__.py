"""The `svmserve` command, also as `python -m svmserve`. In a client's install it says what is missing."""

import sys

from svmcore.base.extras import MissingPackageError, naming_missing_packages


def main() -> None:
    try:
        with naming_missing_packages():
            from svmserve.cli.main import main as run
    except MissingPackageError as error:
        sys.exit(f"error: {error}")
    run()


if __name__ == "__main__":
    main()
