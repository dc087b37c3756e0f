from gradmark.cli.app import main

main()
