"""What keeps a node's rows private: the accountant, the ledger, and the DP mechanisms."""
