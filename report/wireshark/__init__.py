"""What reads captures: the dissector and profile for Wireshark, and a recount with scapy."""
