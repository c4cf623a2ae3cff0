"""What the commands print. Users' text is never read as markup."""
