from petlift.cli.main import main

main()
