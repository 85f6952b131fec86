"""`python -m butfor` is the `butfor` command."""

from butfor.cli import main

if __name__ == "__main__":
    main()
