clusters:
- name: fleet
  cluster:
    server: $URL
    certificate-authority-data: >-
      $CA
- name: fleet-qualified
  cluster:
    server: $URL/qualified
    certificate-authority-data: >-
      $CA
users:
- name: fleetwatch-gateway
  user:
    token: $TOKEN
contexts:
- name: fleet
  context:
    cluster: fleet
    user: fleetwatch-gateway
- name: fleet-qualified
  context:
    cluster: fleet-qualified
    user: fleetwatch-gateway
current-context: fleet
kind: Config
apiVersion: v1
