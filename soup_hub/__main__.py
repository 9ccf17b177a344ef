"""`python -m soup_hub`, and so `accelerate launch -m soup_hub`."""

from soup_hub.cli import main

if __name__ == "__main__":
    main()
