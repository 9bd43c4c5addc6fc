from maxbatch.cli import main

main()
