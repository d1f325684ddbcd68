"""`python -m glisk`."""

from glisk._cli import main

if __name__ == "__main__":
    main()
