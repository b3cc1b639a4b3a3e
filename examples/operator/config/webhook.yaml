apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: note-operator
webhooks:
  - name: notes.example.test
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: { namespace: notes, name: note-operator, path: /validate }
    rules:
      - apiGroups: [example.test]
        apiVersions: [v1]
        resources: [notes]
        operations: [CREATE, UPDATE]
