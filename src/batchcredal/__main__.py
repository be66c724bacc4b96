from batchcredal.cli.main import main

main()
