from fastmine.cli import run

run()
