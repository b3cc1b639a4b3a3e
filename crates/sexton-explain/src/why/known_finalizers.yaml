# Well-known finalizers. The first entry that fits is used. In names, workloads and leases, * stands for any text.
#
# names        The finalizers.
# on           The kind, as plural.group, if the entry is for one kind only.
# controller   Who removes them.
# until        Ends the sentence "the finalizer stays until CONTROLLER has ...".
# abandons     Ends the sentence "this abandons the clean-up, so ...".
# workloads    Names or images of the Deployments, StatefulSets or DaemonSets that run the controller.
#              {group} stands for the first word of the object's API group.
# leases       Names of its Leases. {driver} stands for the object's CSI driver.
# mayBeHidden  It can run where no workload shows it, as in a managed control plane.
# waitsFor     Objects of `resource` whose `field`, a JSON pointer, holds this object's name or uid, and that pass
#              `onlyIf` and `unless`. Their fields must be in fields.rs. `says` follows such an object's name, and
#              `deletingIt` says what deleting it gives up.
# special      A wait that code follows: attachment, drain, job or reclaim.

# Storage

- names: [external-attacher/*]
  on: persistentvolumes
  controller: the CSI attacher
  until: seen its last VolumeAttachment go
  abandons: the disk may stay attached to its node
  workloads: &attacher ["*csi-attacher"]
  leases: &attacherLease ["external-attacher-leader-{driver}"]
  waitsFor: &attachments
    - resource: volumeattachments.storage.k8s.io
      field: /spec/source/persistentVolumeName
      says: still attaches the volume to a node
      deletingIt: this detaches the disk, which can corrupt its data if the node still writes to it

- names: [external-attacher/*]
  controller: the CSI attacher
  until: detached the disk
  abandons: the disk may stay attached to its node, where it can still be written to
  workloads: *attacher
  leases: *attacherLease
  special: attachment

- names: [external-provisioner.volume.kubernetes.io/finalizer]
  controller: the CSI provisioner
  until: deleted the disk
  abandons: the disk stays in the storage system with its data, and nothing records it
  workloads: &provisioner ["*csi-provisioner"]
  leases: &provisionerLease ["{driver}"]
  waitsFor: *attachments
  special: reclaim

- names: [kubernetes.io/pv-controller]
  controller: kube-controller-manager
  until: deleted the disk
  abandons: the disk stays in the storage system with its data, and nothing records it
  leases: &controllerManager [kube-controller-manager]
  mayBeHidden: true
  special: reclaim

- names: [provisioner.storage.kubernetes.io/cloning-protection]
  controller: the CSI provisioner
  until: finished cloning the claim
  abandons: a clone that is under way fails
  workloads: *provisioner
  waitsFor:
    - resource: persistentvolumeclaims
      field: /spec/dataSource/name
      onlyIf: {/spec/dataSource/kind: PersistentVolumeClaim, /status/phase: Pending}
      says: is still being cloned from the claim
      deletingIt: this gives up the clone

- names: [provisioner.storage.kubernetes.io/volumesnapshot-as-source-protection]
  controller: the CSI provisioner
  until: finished restoring from the snapshot
  abandons: a restore that is under way fails
  workloads: *provisioner
  waitsFor: &restores
    - resource: persistentvolumeclaims
      field: /spec/dataSource/name
      onlyIf: {/spec/dataSource/kind: VolumeSnapshot, /status/phase: Pending}
      says: is still being restored from the snapshot
      deletingIt: this gives up the restore

- names: [snapshot.storage.kubernetes.io/pvc-as-source-protection]
  controller: the snapshot controller
  until: finished every snapshot of the claim
  abandons: a snapshot that is under way fails
  workloads: &snapshotController ["*snapshot-controller"]
  leases: &snapshotLease [snapshot-controller-leader]
  mayBeHidden: true
  waitsFor:
    - resource: volumesnapshots.snapshot.storage.k8s.io
      field: /spec/source/persistentVolumeClaimName
      unless: {/status/readyToUse: true}
      says: is being taken of the claim, and is not ready
      deletingIt: this gives up the snapshot

- names: [snapshot.storage.kubernetes.io/volumesnapshot-as-source-protection]
  controller: the snapshot controller
  until: seen every restore from the snapshot end
  abandons: a restore that is under way fails
  workloads: *snapshotController
  leases: *snapshotLease
  mayBeHidden: true
  waitsFor: *restores

- names: [snapshot.storage.kubernetes.io/volumesnapshot-bound-protection]
  controller: the snapshot controller
  until: seen the snapshot's content go
  abandons: its VolumeSnapshotContent and the stored snapshot may stay
  workloads: *snapshotController
  leases: *snapshotLease
  mayBeHidden: true
  waitsFor:
    - resource: volumesnapshotcontents.snapshot.storage.k8s.io
      field: /spec/volumeSnapshotRef/uid
      onlyIf: {/spec/deletionPolicy: Delete}
      says: holds the snapshot's data
      deletingIt: this destroys the stored snapshot

- names: [snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection]
  controller: the CSI snapshotter
  until: deleted the stored snapshot
  abandons: the snapshot stays in the storage system, and nothing records it
  workloads: ["*csi-snapshotter"]
  leases: ["external-snapshotter-leader-{driver}"]

- names: [kubernetes.io/vac-protection]
  controller: kube-controller-manager
  until: seen the last claim and volume leave the class
  abandons: they name a class that does not exist
  leases: *controllerManager
  mayBeHidden: true
  waitsFor:
    - resource: persistentvolumeclaims
      field: /spec/volumeAttributesClassName
      says: still has the class
      deletingIt: this deletes the claim, which could be given another class instead

- names: [longhorn.io]
  controller: Longhorn's manager
  until: removed its engines, replicas or backups
  abandons: data may stay on the nodes' disks
  workloads: [longhorn-manager]

- names: ["*.ceph.rook.io", ceph.rook.io/*]
  controller: the Rook operator
  until: seen all that depends on it go
  abandons: Ceph's daemons can be removed while they still hold data
  workloads: [rook-ceph-operator]

# Kubernetes' own controllers

- names: [batch.kubernetes.io/job-tracking]
  controller: the Job controller
  until: counted the pod in its Job's status
  abandons: its Job, if that still runs, does not count this pod and may run the work again
  leases: *controllerManager
  mayBeHidden: true
  special: job

- names: [resource.kubernetes.io/delete-protection]
  controller: kube-controller-manager
  until: seen the last pod release the devices
  abandons: a device can be given to another pod while it is in use
  leases: *controllerManager
  mayBeHidden: true

- names: [networking.k8s.io/service-cidr-finalizer]
  controller: kube-controller-manager
  until: seen the last address that only this range covers go
  abandons: Services can be left with addresses outside every range
  leases: *controllerManager
  mayBeHidden: true

# Load balancers

- names: [service.kubernetes.io/load-balancer-cleanup]
  controller: the cloud's service controller
  until: deleted the load balancer
  abandons: &loadBalancer the load balancer, its address and its firewall rules may stay in the cloud, and cost money
  workloads: ["*cloud-controller-manager*"]
  leases: ["*cloud-controller-manager*"]
  mayBeHidden: true

- names: [service.k8s.aws/resources, ingress.k8s.aws/resources, group.ingress.k8s.aws/*, gateway.k8s.aws/*]
  controller: the AWS Load Balancer Controller
  until: deleted the load balancer
  abandons: *loadBalancer
  workloads: &awsLoadBalancer ["*aws-load-balancer-controller"]
  leases: &awsLoadBalancerLease [aws-load-balancer-controller-leader]

- names: [elbv2.k8s.aws/resources]
  controller: the AWS Load Balancer Controller
  until: deregistered the targets
  abandons: the targets and their security group rules stay
  workloads: *awsLoadBalancer
  leases: *awsLoadBalancerLease

- names: [networking.gke.io/ingress-finalizer*, networking.gke.io/neg-finalizer, gke.networking.io/l4-*]
  controller: GKE's load balancer controller
  until: deleted its part of the load balancer
  abandons: *loadBalancer
  mayBeHidden: true

- names: [gateway-exists-finalizer.gateway.networking.k8s.io]
  controller: the class's controller
  until: seen the last Gateway of the class go
  abandons: those Gateways lose their controller
  mayBeHidden: true
  waitsFor:
    - resource: gateways.gateway.networking.k8s.io
      field: /spec/gatewayClassName
      says: still has the class
      deletingIt: this ends the traffic through that Gateway

# Operators

- names: [resources-finalizer.argocd.argoproj.io*]
  controller: Argo CD's application controller
  until: deleted what the Application deployed, or seen a project's last Application go
  abandons: what was deployed stays, and nothing manages it
  workloads: &argo ["*argocd-application-controller", "*gitops-application-controller"]

- names: ["*-delete-finalizer.argocd.argoproj.io*"]
  controller: Argo CD's application controller
  until: run the Application's deletion hooks
  abandons: those hooks do not run
  workloads: *argo

- names: [finalizers.fluxcd.io]
  controller: Flux
  until: removed what it applied or stored
  abandons: what was applied stays, and nothing manages it
  workloads: ["{group}-controller", "{group}-*-controller"]

- names: [acme.cert-manager.io/finalizer, finalizer.acme.cert-manager.io]
  controller: cert-manager
  until: removed the challenge's DNS record or solver
  abandons: a DNS record may stay
  workloads: ["*cert-manager", "*cert-manager-controller"]
  leases: [cert-manager-controller]

- names: [finalizer.managedresource.crossplane.io]
  controller: its Crossplane provider
  until: deleted the external resource
  abandons: the external resource stays, and nothing manages it
  workloads: &provider ["*provider*-{group}*"]
  mayBeHidden: true

- names: [in-use.crossplane.io]
  controller: its Crossplane provider
  until: seen the last resource that uses this configuration go
  abandons: those resources can no longer be deleted cleanly
  workloads: *provider
  mayBeHidden: true

- names: ["*.apiextensions.crossplane.io"]
  controller: Crossplane
  until: deleted what it composed
  abandons: composed resources may stay
  workloads: [crossplane]

- names: [karpenter.sh/termination, karpenter.k8s.aws/termination]
  controller: Karpenter
  until: drained the node and terminated its machine
  abandons: the machine may keep running, and cost money
  workloads: ["*karpenter"]
  leases: [karpenter-leader-election]
  mayBeHidden: true
  special: drain

- names: [finalizer.keda.sh]
  controller: the KEDA operator
  until: stopped scaling the workload
  abandons: the workload keeps the replicas that it has now
  workloads: [keda-operator]
  leases: [operator.keda.sh]

- names: [controller.cattle.io/*, clusterscoped.controller.cattle.io/*, wrangler.cattle.io/*]
  controller: Rancher, Fleet or k3s
  until: removed what it made for the object
  abandons: roles, and for a cluster or a node its machines, may stay
  workloads: [rancher, cattle-cluster-agent]
  mayBeHidden: true

- names: [cluster.cluster.x-k8s.io, machine.cluster.x-k8s.io]
  controller: Cluster API
  until: seen its machines and infrastructure go
  abandons: machines and networks may stay in the cloud, and cost money
  workloads: [capi-controller-manager, "*cluster-api-controller"]

- names: [istio-finalizer.install.istio.io]
  controller: the Istio operator
  until: uninstalled Istio
  abandons: Istio's control plane and webhooks stay
  workloads: [istio-operator*]

- names: [operators.coreos.com/csv-cleanup]
  controller: the Operator Lifecycle Manager
  until: removed the operator's cluster roles and webhooks
  abandons: those stay
  workloads: [olm-operator]

- names: [strimzi.io/topic-operator]
  controller: Strimzi's topic operator
  until: deleted the topic
  abandons: the topic stays in Kafka
  workloads: ["*-entity-operator", "*topic-operator"]

- names: [restores.velero.io/external-resources-finalizer]
  controller: Velero
  until: deleted the restore's files from object storage
  abandons: those files stay
  workloads: ["*velero"]

- names: [finalizers.*.services.k8s.aws*]
  controller: its ACK controller
  until: deleted the AWS resource
  abandons: the AWS resource stays, and nothing manages it
  workloads: ["*ack-{group}-*", "*/{group}-controller"]
  mayBeHidden: true

- names: [cnrm.cloud.google.com/finalizer]
  controller: Config Connector
  until: deleted the Google Cloud resource
  abandons: the Google Cloud resource stays, and nothing manages it
  workloads: [cnrm-controller-manager*]

- names: [cnrm.cloud.google.com/deletion-defender]
  controller: Config Connector's deletion defender
  until: decided whether the Google Cloud resource is to be kept
  abandons: Config Connector may delete a Google Cloud resource that was to be kept, with its data
  workloads: [cnrm-deletiondefender]
