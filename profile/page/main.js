document.querySelector("main").textContent = document.getElementById("data").textContent;
