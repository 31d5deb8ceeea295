# Snakemake applies this profile by itself. It would override --profile, so it sets no resources.
rerun-incomplete: true
# A file lock in results/<name>/ takes the place of Snakemake's own, which a kill leaves behind.
nolock: true
