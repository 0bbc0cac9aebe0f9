from fastmine.cli import main

main(prog_name="fastmine")
