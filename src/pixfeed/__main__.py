from pixfeed._cli.main import main

main()
