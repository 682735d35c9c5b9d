"""`python -m simlog` is the `simlog` command."""

from simlog.cli import main

if __name__ == "__main__":
    main(prog_name="simlog")
