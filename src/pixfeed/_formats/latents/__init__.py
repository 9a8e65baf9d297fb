"""`latents=`: the latents that other trainers have cached."""
