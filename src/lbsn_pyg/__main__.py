from lbsn_pyg.cli import main

main()
