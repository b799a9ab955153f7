# accelerate launch --config_file launchers/accelerate.yaml --num_processes N launchers/train.py TRAIN_ARGS
# accelerate only starts the ranks, on GPUs or CPUs. The script makes its own DeepSpeed engine.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
mixed_precision: "no"
dynamo_config:
  dynamo_backend: "no"
num_machines: 1
num_processes: 2
use_cpu: false
