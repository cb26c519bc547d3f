# A cluster of EC2 machines for `ray up`, with spot workers and private addresses only.
cluster_name: rlsys
auth_mode: token
max_workers: 32
idle_timeout_minutes: 2

provider:
  type: aws
  region: us-west-2
  use_internal_ips: true
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: REGISTRY/rlsys:TAG
  container_name: rlsys

head_node_type: head
available_node_types:
  head:
    # Rollouts reserve a CPU each, so none runs beside the driver.
    resources: {CPU: 0}
    node_config:
      InstanceType: m7i.large
      ImageId: &image MACHINE_IMAGE
      # Without a group of your own, the launcher makes one that opens SSH to every address.
      SecurityGroupIds: &groups [SECURITY_GROUP]
      SubnetIds: &subnets [PRIVATE_SUBNET]
      IamInstanceProfile: {Name: HEAD_PROFILE}
  spot:
    min_workers: 0
    max_workers: 32
    resources: {}
    node_config:
      # With portable = true, as in cluster/README.md, more x86-64 types may stand beside this one.
      InstanceType: c7i.2xlarge
      ImageId: *image
      InstanceMarketOptions: {MarketType: spot}
      SecurityGroupIds: *groups
      SubnetIds: *subnets
      IamInstanceProfile: {Name: WORKER_PROFILE}

# The image holds everything. Left out, these would install the launcher's own choice of packages.
setup_commands: []
head_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; RAY_JOB_STOP_WAIT_TIME_S=60 ray start --head --port=6379
    --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
