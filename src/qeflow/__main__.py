from qeflow.cli import main

main()
