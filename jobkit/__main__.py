from jobkit.cli import main

main(prog_name="jobkit")
