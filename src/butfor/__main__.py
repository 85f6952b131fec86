"""`python -m butfor` is the `butfor` command."""

from butfor.api.cli import main

if __name__ == "__main__":
    main()
