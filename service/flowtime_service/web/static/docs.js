const reference = document.getElementById("swagger-ui");

SwaggerUIBundle({
  domNode: reference,
  url: reference.dataset.document,
  deepLinking: true,
  defaultModelsExpandDepth: 0,
  validatorUrl: null, // or it would send the document's address to a public validator
});
