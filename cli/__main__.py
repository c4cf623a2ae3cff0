from trainbed.main import main

main()
