# The size of max-achievable-FLOPs runs.
problems:
  - {type: [BBS_TN, F8F8S_TN, MX_F8BS_TN, MX_F4BS_TN], size: [4096, 4096, 65536], recipe: uniform}
