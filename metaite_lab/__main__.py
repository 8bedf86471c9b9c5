"""`python -m metaite_lab` is the same as `metaite`."""

from metaite_lab.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
