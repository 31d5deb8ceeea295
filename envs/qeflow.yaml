# The jobs' environment under `--sdm conda`, at the versions of constraints.txt. qeflow itself
# comes from the installation that started Snakemake.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      - accelerate==1.16.0
      - babel==2.19.0
      - filelock==4.7.0
      - huggingface_hub==2.8.0
      - Jinja2==3.1.6
      - kiwipiepy==0.24.1
      - langcodes==3.5.2
      - lxml==6.2.1
      - matplotlib==3.11.2
      - numpy==2.4.6
      - onnx==1.24.0
      - onnxruntime==1.32.0
      - openpyxl==3.1.5
      - pooch==1.9.0
      - protobuf==7.37.1
      - py3langid==0.4.0
      - pydantic==2.14.4
      - PyYAML==6.0.5
      - RapidFuzz==4.0.1
      - regex==2026.12.32
      - rjieba==0.2.2
      - sacrebleu==2.6.0
      - sacremoses==0.2.0
      - safetensors==0.8.0
      - scipy==1.17.1
      - sentencepiece==0.2.3
      - tensorboard==2.22.0
      - tokenizers==0.23.3
      - torch==2.13.0
      - transformers==5.27.1
      - unicode-rbnf==2.4.1
      - xlsxwriter==3.3.7
