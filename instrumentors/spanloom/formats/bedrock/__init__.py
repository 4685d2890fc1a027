"""Amazon Bedrock: Converse, and the vendors' own formats behind InvokeModel."""
