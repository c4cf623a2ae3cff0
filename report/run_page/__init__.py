"""What the page of one run says and shows."""
