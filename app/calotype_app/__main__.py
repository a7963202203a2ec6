from calotype_app.launch import main

raise SystemExit(main())
