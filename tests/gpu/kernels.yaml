# What is run beside the suites `torch` and `torch_extra`. A CPU runs only the first size of each entry.
problems:
  # Few outputs and a long k are where a library splits k.
  - {type: [BBS_TN, HHS_NN, SSS_NT, F8BS_TN], size: [[64, 48, 256], [1024, 768, 2048], [32, 32, 32768]]}
  - {type: BBS_TN, size: [[32, 32, 256], [32, 32, 32768]], batch: 2}
  - {type: BBS_TN, size: [[64, 48, 256], [1024, 768, 2048]], bias: bf16, activation: [none, gelu]}
  - {type: F8BS_TN, size: [[64, 48, 256], [1024, 768, 2048]], a_scale: vector, b_scale: vector, bias: bf16}
  - {type: I8II_TN, size: [[33, 5, 70], [1024, 768, 2048]]}
  - {type: BBS_TN, size: [[64, 48, 128], [1024, 768, 2048]], groups: 4}
  - {type: F8BS_TN, size: [[64, 48, 128], [1024, 768, 2048]], groups: 4, a_scale: vector, b_scale: vector}
  - {type: BBS_TN, size: [[64, 64, 128], [1024, 768, 2048]], sparse: a}
  - {type: BBS_TN, sizes: [[257, 129, 1031], [64, 8, 256], [1, 1, 64]]}
