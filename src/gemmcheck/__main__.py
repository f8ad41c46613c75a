from gemmcheck.cli.main import main

main()
