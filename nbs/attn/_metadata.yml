section: Attention
