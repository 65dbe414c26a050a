"""Writers of the BIDS, table and scanpath exports."""
