# Groups and integer weights, which need PyTorch 2.9 or newer.
problems:
  - {type: BBS_TN, size: [256, 192, 512], groups: 5, group_axis: [m, n]}
  - {type: BBS_NT, size: [256, 192, 512], groups: 4, group_axis: k}
  - {type: BBS_TN, size: [24, 256, 1024], b_format: u4, b_scale: {format: bf16, rows: 1, block: 128}, b_zero: true}
  - {type: BBS_TN, size: [24, 256, 1024], b_format: i4, b_scale: {format: bf16, rows: 1, block: 32}}
  - {type: BBS_TN, size: [24, 256, 1024], b_format: i8, b_scale: {format: bf16, rows: 1}}
