"""Made-up secrets. Those with a vendor's prefix are joined here, so that no scanner takes them for real."""

EMAIL = "dana.reyes@example.com"
CARD = "4111 1111 1111 1111"
API_KEY = "sk-" + "proj-Zx81Qw7Lm2Vb9Tn4Rk6Yh3Pd"
PASSWORD = "c0rrect-h0rse"
SECRETS = f"{EMAIL}, {CARD}, {API_KEY}"
REDACTED = "<EMAIL>, <CARD>, <API_KEY>"
