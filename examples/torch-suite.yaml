# Sizes and layouts that PyTorch takes on a GPU: its FP8 and MX products want TN and multiples of 16 or 128.
problems:
  - {type: [BBS, HHS, SSS], layout: [NN, NT, TN, TT], size: [257, 129, 1031]}
  - {type: [BBS_TN, HHS_TN, SSS_TN], size: [257, 129, 1031], batch: 2, alpha: -0.75, beta: 2}
  - {type: [F8BS_TN, F8F8S_TN, MX_F8BS_TN, MX_F4BS_TN], size: [[288, 160, 1152], [128, 128, 65536]]}
  - {type: F8BS_TN, size: [288, 160, 1152], a_scale: vector, b_scale: vector}
