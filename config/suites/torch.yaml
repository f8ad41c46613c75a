# What PyTorch can run of quick's types: all but tf32x1, and tf32x3 only as a device's own xf32.
problems:
  - {type: [BBS, HHS, SSS], layout: [NN, NT, TN, TT], size: [257, 129, 1031]}
  - {type: [BBS_TN, HHS_TN, SSS_TN], size: [257, 129, 1031], batch: 2, alpha: -0.75, beta: 2}
  - {type: xf32, layout: [NN, TT], size: [131, 97, 1031]}

  # Sizes that its FP8 and MX products take without padding.
  - {type: [F8BS_TN, F8F8S_TN, MX_F8BS_TN, MX_F4BS_TN], size: [[288, 160, 1152], [128, 128, 65536]]}
  - {type: F8BS_TN, size: [288, 160, 1152], a_scale: vector, b_scale: vector}

  # A fused activation.
  - {type: BBS_TN, size: [256, 192, 512], bias: bf16, activation: relu}
